if(BKS_HOST_OS STREQUAL "linux")
    bks_unit_test(test_layers test_layers.c)
endif()
