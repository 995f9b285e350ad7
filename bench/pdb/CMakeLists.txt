if(NOT BKS_HOST_OS STREQUAL "linux")
    return()
endif()
# It calls the portable writer directly.
set(tests ${PROJECT_SOURCE_DIR}/tests)
add_executable(bench-pdb write.c ${tests}/dll/offline.c)
target_include_directories(bench-pdb PRIVATE ${PROJECT_SOURCE_DIR}/src ${tests})
target_link_libraries(bench-pdb PRIVATE backstair::static)
