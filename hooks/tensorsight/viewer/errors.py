"""What the viewer is told when it has nothing to show. The server uses it too, so it imports no torch."""


def missing(name: str) -> dict[str, str]:
    return {"error": f"{name} is not a stored tensor here. Calls and properties are not evaluated."}
