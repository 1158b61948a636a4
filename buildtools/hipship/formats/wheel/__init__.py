"""Python's formats: wheels, universal wheels and sdists."""

# The classifier of an sdist with untracked files. PyPI refuses any that starts with "Private".
UNPUBLISHED = "Private :: Has files that git does not track"
# CMake's build directory, in the workspace.
BUILD_DIRECTORY = "cmake"
