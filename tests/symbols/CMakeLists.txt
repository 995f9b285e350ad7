if(NOT BKS_HOST_OS STREQUAL "linux" OR NOT BKS_HOST_CPU STREQUAL "x86_64")
    return()
endif()

bks_unit_test(test_symbolizer test_symbolizer.c)
bks_unit_test(test_perf_formats test_perf_formats.c)
if(TARGET test_symbolizer)
    target_link_options(test_symbolizer PRIVATE
                        LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc)
endif()

if(TARGET backstair::libdw)
    foreach(program crasher symbolize_file)
        add_executable(${program} ${program}.c)
        target_link_libraries(${program} PRIVATE backstair::libdw Threads::Threads)
        target_compile_options(${program} PRIVATE -Wall -Wextra -fno-optimize-sibling-calls)
    endforeach()
endif()
