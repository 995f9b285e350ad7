find_path(BKS_LIBUNWIND_INCLUDE libunwind-ptrace.h)
find_library(BKS_LIBUNWIND_PTRACE unwind-ptrace)
if(NOT TARGET standin_unwind OR NOT BKS_LIBUNWIND_INCLUDE OR NOT BKS_LIBUNWIND_PTRACE)
    return()
endif()

# These know only the real libunwind. The tests choose the stand-in as a user would.
function(bks_libunwind_client name)
    add_executable(libunwind-${name} ${name}.c)
    target_compile_options(libunwind-${name} PRIVATE -O2 -fexceptions -fomit-frame-pointer
                           -fno-sanitize=all -Wall -Wextra $<$<BOOL:${BKS_WERROR}>:-Werror>)
    target_link_libraries(libunwind-${name} PRIVATE Threads::Threads ${ARGN})
    add_dependencies(libunwind-${name} standin)
endfunction()

bks_libunwind_client(local unwind)
bks_libunwind_client(dynamic unwind)
bks_libunwind_client(remote unwind-ptrace unwind-x86_64 unwind)
bks_libunwind_client(watched unwind -Wl,-z,now)
bks_libunwind_client(workload)

enable_language(CXX)
bks_test_program(libunwind-storm ../unwind/storm.cpp)
target_compile_definitions(libunwind-storm PRIVATE STORM_ON_LIBUNWIND)
target_link_libraries(libunwind-storm PRIVATE unwind)
set_target_properties(libunwind-storm PROPERTIES BUILD_RPATH ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
target_link_options(libunwind-storm PRIVATE LINKER:--disable-new-dtags)
add_dependencies(libunwind-storm standin plugin_24 plugin_40)
