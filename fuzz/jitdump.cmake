include(${CMAKE_CURRENT_LIST_DIR}/perf_map.cmake)
