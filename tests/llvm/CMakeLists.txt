if(WIN32)
    include(wine/Hosts.cmake)
    return()
endif()

if(NOT COMMAND bks_add_lli OR NOT TARGET backstair::libdw)
    return()
endif()
enable_language(CXX)

add_library(llvm_probe SHARED probe.c probe_exceptions.cpp)
target_link_libraries(llvm_probe PRIVATE backstair::backstair backstair::libdw)
# lldb 19 cannot unwind a function that gcc has split into a hot and a cold part.
target_compile_options(llvm_probe PRIVATE -O1 -fno-sanitize=vptr)
bks_set_warnings(llvm_probe)

set(lli ${PROJECT_SOURCE_DIR}/tools/lli)
foreach(release ${BKS_LLVM_RELEASES})
    bks_add_lli(backstair-lli-${release} backstair::llvm-${release})

    # Not bks_unit_test(): that links a second, static copy of the core.
    set(name test_llvm_engines_${release})
    add_executable(${name} test_engines.c ${lli}/engine.c)
    target_include_directories(${name} PRIVATE ${lli} ${PROJECT_SOURCE_DIR}/tests)
    target_link_libraries(${name} PRIVATE backstair::llvm-${release} ${CMOCKA_LIBRARY}
                          Threads::Threads)
    target_compile_options(${name} PRIVATE -Wall -Wextra -Wno-deprecated-declarations)
    add_test(NAME ${name} COMMAND ${name})
endforeach()

if(BKS_SANITIZE)
    return()
endif()

foreach(release ${BKS_LLVM_RELEASES})
    set(name llvm_ways-${release})
    add_executable(${name} ways/main.c ways/builders.cpp ${lli}/engine.c
                   $<$<STREQUAL:${BKS_HOST_CPU},x86_64>:ways/stepping_x86_64.c>)
    target_include_directories(${name} PRIVATE ${lli} ${PROJECT_SOURCE_DIR}/src)
    target_link_libraries(${name} PRIVATE backstair::llvm-${release} llvm_probe)
    target_compile_options(${name} PRIVATE -O0 -g0 -Wall -Wextra -Wno-deprecated-declarations
                           $<$<COMPILE_LANGUAGE:CXX>:-fno-exceptions -fno-rtti>)
    if(release EQUAL 16 OR release EQUAL 19) # see test_ways.py
        set_target_properties(${name} PROPERTIES EXCLUDE_FROM_ALL ON)
    endif()
endforeach()

if(NOT BKS_HOST_CPU STREQUAL "x86_64")
    return()
endif()

add_library(llvm_shim STATIC wine/shim.c ${lli}/engine.c)
target_include_directories(llvm_shim PRIVATE ${lli} ${PROJECT_SOURCE_DIR}/include
                           ${PROJECT_SOURCE_DIR}/adapters/llvm)
target_link_libraries(llvm_shim PRIVATE backstair_llvm_headers)
target_compile_options(llvm_shim PRIVATE -Wall -Wextra -Wno-deprecated-declarations)

# LLVM's own list for debuggers lies in libLLVM, or in the program when that is linked statically.
get_target_property(config backstair_llvm_headers BKS_LLVM_CONFIG)
bks_llvm_ask(archives ${config} --link-static --libfiles mcjit orcjit native irreader)
separate_arguments(archives NATIVE_COMMAND "${archives}")
find_library(ZSTD_LIBRARY zstd)
find_library(Z_LIBRARY z)

add_library(llvm_coexist OBJECT coexist.c ${lli}/engine.c)
target_include_directories(llvm_coexist PRIVATE ${lli} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(llvm_coexist PRIVATE backstair_llvm_headers)
target_compile_options(llvm_coexist PRIVATE -Wall -Wextra -Wno-deprecated-declarations)
add_executable(llvm_coexist_shared $<TARGET_OBJECTS:llvm_coexist>)
target_link_libraries(llvm_coexist_shared PRIVATE backstair::llvm)
if(archives AND ZSTD_LIBRARY AND Z_LIBRARY)
    add_executable(llvm_coexist_static $<TARGET_OBJECTS:llvm_coexist>)
    target_link_libraries(llvm_coexist_static PRIVATE backstair::llvm_static ${archives}
                          ${ZSTD_LIBRARY} ${Z_LIBRARY})
    target_link_options(llvm_coexist_static PRIVATE -fuse-ld=gold)
endif()
