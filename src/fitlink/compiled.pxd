# The names of the modules in the library and their initializers, which setup.py lists in one order.
cdef extern from "Python.h":
    """
    extern const char* fitlink_modules;
    extern void* (*const fitlink_initializers[])(void);
    #define fitlink_definition(position) fitlink_initializers[position]()
    """
    const char* fitlink_modules
    void* fitlink_definition(int position)
    object PyModule_FromDefAndSpec(void* definition, object spec)
    int PyModule_ExecDef(object module, void* definition) except -1
