"""Files and imports. Source is read and parsed here, and never imported or run."""

from tensorsight_server.project.project import Project

__all__ = ["Project"]
