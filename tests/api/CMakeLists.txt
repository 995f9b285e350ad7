if(BKS_HOST_OS STREQUAL "linux")
    bks_unit_test(test_contracts test_contracts.c)
endif()
