if(NOT TARGET backstair::llvm OR NOT BKS_HOST_OS STREQUAL "linux")
    return()
endif()
enable_language(CXX)

add_executable(bench_llvm_modules modules.c add_object.cpp)
target_link_libraries(bench_llvm_modules PRIVATE backstair::llvm)
# LLVM 22 deprecates a parser whose replacement the older releases lack.
target_compile_options(bench_llvm_modules PRIVATE -Wno-deprecated-declarations)
bks_set_warnings(bench_llvm_modules)
