find_path(BKS_LIBUNWIND_INCLUDE libunwind-ptrace.h)
if(NOT TARGET standin_unwind OR NOT BKS_LIBUNWIND_INCLUDE)
    return()
endif()

add_executable(example-snapshot main.c save.c walk.c)
target_include_directories(example-snapshot SYSTEM PRIVATE ${BKS_LIBUNWIND_INCLUDE})
target_link_libraries(example-snapshot PRIVATE standin_unwind-x86_64 standin_unwind)
bks_set_warnings(example-snapshot)
