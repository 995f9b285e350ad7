@ stdcall shim_open(ptr)
