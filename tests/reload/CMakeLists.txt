if(NOT BKS_HOST_OS STREQUAL "linux")
    return()
endif()
bks_unit_test(test_reload test_reload.c)
