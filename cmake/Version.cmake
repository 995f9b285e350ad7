# Sets BKS_VERSION from base.h, the one place that states it.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/backstair/base.h)
file(STRINGS ${CMAKE_CURRENT_LIST_DIR}/../include/backstair/base.h version_parts
     REGEX "^#define BKS_VERSION")
list(TRANSFORM version_parts REPLACE "^#define [A-Z_]+ \"?([0-9.]+).*" "\\1")
list(POP_FRONT version_parts BKS_VERSION)
list(JOIN version_parts . version_parts)
if(NOT BKS_VERSION STREQUAL version_parts)
    message(FATAL_ERROR "in base.h, BKS_VERSION is ${BKS_VERSION} but its parts say ${version_parts}")
endif()
