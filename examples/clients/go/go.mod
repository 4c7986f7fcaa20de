module example.com/stepwell-client

go 1.19
