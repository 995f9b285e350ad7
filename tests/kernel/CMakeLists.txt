if(TARGET backstair::kernel)
    # The adapter links the shared core, so this must too.
    add_executable(kernel_probe probe.c)
    target_link_libraries(kernel_probe PRIVATE backstair::kernel)
    bks_set_warnings(kernel_probe)
endif()
