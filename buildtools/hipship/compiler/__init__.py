"""Sets up the compilers of a build: their variables, CMake definitions and ccache."""
