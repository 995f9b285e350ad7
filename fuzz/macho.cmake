include(containers/containers.cmake)
