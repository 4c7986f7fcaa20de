# One image for all four services. Build it from the root of the checkout; docs/guides/deploy.md adds your agents to it.
FROM python:3.11.14-slim-bookworm

# As process 1, Stepwell would ignore a SIGTERM that came while it started, and nothing would reap its tools' orphans.
RUN apt-get update && apt-get install --yes --no-install-recommends tini && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 10001 --user-group --home-dir /tmp --no-create-home stepwell

ARG EXTRAS=a2a,anthropic,mcp,openai,otlp,postgres
WORKDIR /usr/src/stepwell
COPY . .
RUN pip install --no-cache-dir --constraint constraints.txt ".[$EXTRAS]"

# The services read the config of their working folder. This one has an agent that needs no model.
WORKDIR /starter
RUN stepwell init

ENV PYTHONUNBUFFERED=1
USER 10001:10001
ENTRYPOINT ["tini", "--", "stepwell"]
CMD ["--help"]
