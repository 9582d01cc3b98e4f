find_package(pybind11 CONFIG REQUIRED)

function(add_extension name)
  Python_add_library(${name} MODULE WITH_SOABI ${ARGN})
  target_link_libraries(${name} PRIVATE pybind11::headers)
  if(NOT APPLE)
    # Hidden visibility alone still exports the standard library's templates.
    set(exports "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
    target_link_options(${name} PRIVATE "LINKER:--version-script=${exports}")
  endif()
  install(TARGETS ${name} DESTINATION klrl/_core)
endfunction()

add_extension(_cpu cpu.cpp)

file(GLOB binding_sources CONFIGURE_DEPENDS *.cpp)
list(FILTER binding_sources EXCLUDE REGEX "/cpu\\.cpp$")
foreach(isa IN LISTS KLRL_ISAS)
  add_extension(_${isa} ${binding_sources})
  target_link_libraries(_${isa} PRIVATE klrl_${isa})
  target_compile_definitions(_${isa} PRIVATE KLRL_MODULE=_${isa})
  target_compile_options(_${isa} PRIVATE -O1)  # half the build time of -O2, for 5% on a one-row call
  if(NOT CMAKE_UNITY_BUILD)
    target_precompile_headers(_${isa} PRIVATE
      <pybind11/pybind11.h> <pybind11/eigen.h> <pybind11/stl.h>)
  endif()
endforeach()

# klrl.capi is built once: it reaches the chosen core only through capi_table.h.
set(capi_source "${PROJECT_SOURCE_DIR}/src/klrl/capi")
add_custom_command(OUTPUT capi.c
  COMMAND Python::Interpreter -m cython --module-name klrl.capi "${capi_source}.pyx" -o capi.c
  DEPENDS "${capi_source}.pyx" "${capi_source}.pxd" VERBATIM)
Python_add_library(capi MODULE WITH_SOABI "${CMAKE_CURRENT_BINARY_DIR}/capi.c")
target_include_directories(capi PRIVATE .)
install(TARGETS capi DESTINATION klrl)
