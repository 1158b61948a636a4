#include <Python.h>

// An extension module links no libpython, so only the headers are tried.
int main() { return sizeof(PyModuleDef) == 0; }
