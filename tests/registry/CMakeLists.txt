bks_unit_test(test_listing test_listing.c)

if(NOT BKS_HOST_OS STREQUAL "linux")
    return()
endif()
bks_test_program(copies copies.c)
add_library(copy MODULE copies.c)
target_link_libraries(copy PRIVATE backstair_static)
target_link_options(copy PRIVATE LINKER:--exclude-libs,ALL)

if(BKS_HOST_CPU STREQUAL "x86_64")
    bks_test_program(stepped stepped_x86_64.c)
endif()
