if(NOT BKS_HOST_OS STREQUAL "linux")
    return()
endif()

bks_unit_test(test_symbolizer test_symbolizer.c)
if(TARGET test_symbolizer)
    target_link_libraries(test_symbolizer PRIVATE test_faults)
endif()
