"""Sets up the compilers of a build: variables, CMake definitions, manylinux and ccache."""
