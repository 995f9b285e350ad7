if(NOT BKS_HOST_OS STREQUAL "linux")
    return()
endif()
bks_test_program(target_probe target_probe.c)
bks_test_program(target_jit jit_scenes.c)
bks_test_program(epilogue_judge epilogue_judge.c)
bks_test_program(target_abuse target_abuse.c)
target_link_libraries(target_abuse PRIVATE test_faults)

# The tests build these in many ways. This build is for the warnings and the linter.
add_library(target_scenes OBJECT scenes.c through.c)
target_compile_options(target_scenes PRIVATE -Wall -Wextra -O0 $<$<BOOL:${BKS_WERROR}>:-Werror>)
