bks_test_program(read_dump read_dump.c)
if(BKS_HOST_OS STREQUAL "linux")
    bks_unit_test(test_findings test_findings.c)
endif()
