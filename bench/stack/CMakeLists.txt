if(NOT BKS_HOST_OS STREQUAL "linux")
    return()
endif()
add_executable(bench_stop stop.c)
target_link_libraries(bench_stop PRIVATE backstair::static)
target_link_options(bench_stop PRIVATE LINKER:--wrap=ptrace)
bks_set_warnings(bench_stop)

# run.py links the workload, with the functions that it generates. This build is for the linter.
add_library(bench_stack_workload OBJECT workload.c)
bks_set_warnings(bench_stack_workload)
