// Configure check: Python's headers compile. An extension module links no libpython.
#include <Python.h>

int main() { return sizeof(PyModuleDef) == 0; }
