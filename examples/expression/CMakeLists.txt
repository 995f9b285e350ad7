if(NOT EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/emit_${BKS_HOST_CPU}.c OR NOT BKS_HOST_OS STREQUAL "linux")
    return()
endif()

# The tests give the same compiler other hosts.
add_library(expression_compiler OBJECT parse.c compile.c emit_${BKS_HOST_CPU}.c)
target_include_directories(expression_compiler PUBLIC . ${PROJECT_SOURCE_DIR}/include)
bks_set_warnings(expression_compiler)

add_executable(example-expression main.c)
target_link_libraries(example-expression PRIVATE expression_compiler backstair::backstair)
bks_set_warnings(example-expression)
