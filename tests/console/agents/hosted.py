from stepwell.tools import tool


@tool(effect="read")
def weigh(parcel: int) -> int:
    """Weigh a <b>parcel</b>."""
    return parcel
