if(NOT BKS_HOST_OS STREQUAL "linux")
    return()
endif()
bks_test_program(target_probe target_probe.c)
