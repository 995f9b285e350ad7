# The programs that test_wine.py runs.
if(MINGW) # the hosts need its C++ run time
    enable_language(CXX)
endif()

function(add_host name)
    bks_test_program(${name} wine/host.c wine/exceptions.cpp ${ARGN}
                     ${PROJECT_SOURCE_DIR}/examples/crash_reporter/reporter.c)
    target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/adapters/llvm)
    target_link_libraries(${name} PRIVATE dbghelp)
endfunction()

if(MINGW AND TARGET backstair_llvm_link)
    add_host(llvm_host wine/through_adapter.c $<TARGET_OBJECTS:backstair_llvm_link>)
endif()

# These two link as they would with the installer's LLVM-C.lib. The tests make the DLL.
find_program(LLVM_CONFIG_22 llvm-config-22)
find_program(LLVM_DLLTOOL llvm-dlltool-19)
if(NOT LLVM_CONFIG_22 OR NOT LLVM_DLLTOOL)
    return()
endif()
execute_process(COMMAND ${LLVM_CONFIG_22} --includedir OUTPUT_VARIABLE headers
                OUTPUT_STRIP_TRAILING_WHITESPACE)
set(imports ${CMAKE_CURRENT_BINARY_DIR}/LLVM-C.lib)
add_custom_command(OUTPUT ${imports} DEPENDS wine/LLVM-C.def VERBATIM
                   COMMAND ${LLVM_DLLTOOL} -m i386:x86-64 -l ${imports}
                           -d ${CMAKE_CURRENT_LIST_DIR}/LLVM-C.def)
add_custom_target(llvm_c_imports DEPENDS ${imports})

add_executable(llvm_c_example ${PROJECT_SOURCE_DIR}/examples/llvm_c/main.c)
target_link_libraries(llvm_c_example PRIVATE backstair::static)
bks_set_warnings(llvm_c_example)
set(programs llvm_c_example)
if(MINGW)
    add_host(llvm_c_host wine/through_c_api.c)
    list(APPEND programs llvm_c_host)
endif()
foreach(program ${programs})
    target_include_directories(${program} SYSTEM PRIVATE ${headers})
    target_link_libraries(${program} PRIVATE ${imports})
    add_dependencies(${program} llvm_c_imports)
endforeach()
