# The Python modules: _cpu, the bindings of each instruction set's core, and klrl.capi.
ask_python(pybind11_include "import pybind11; print(pybind11.get_include())")
copy_headers("${pybind11_include}/pybind11")

function(add_extension name)
  Python_add_library(${name} MODULE WITH_SOABI ${ARGN})
  # Hidden visibility alone still exports the standard library's templates.
  if(APPLE)
    target_link_options(${name} PRIVATE "LINKER:-exported_symbol,_PyInit_${name}")
  else()
    set(exports "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
    target_link_options(${name} PRIVATE "LINKER:--version-script=${exports}")
    set_target_properties(${name} PROPERTIES LINK_DEPENDS "${exports}")
  endif()
  install(TARGETS ${name} DESTINATION klrl/_core)
endfunction()

add_extension(_cpu cpu.cpp)

file(GLOB binding_sources CONFIGURE_DEPENDS *.cpp)
list(FILTER binding_sources EXCLUDE REGEX "/cpu\\.cpp$")
foreach(isa IN LISTS isas)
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
ask_python(cython_version "import Cython; print(Cython.__version__)")
file(CONFIGURE OUTPUT capi.stamp CONTENT "${cython_version} ${fingerprint}")  # touched if it changes
add_custom_command(OUTPUT capi.c
  COMMAND Python::Interpreter -m cython --module-name klrl.capi "${capi_source}.pyx" -o capi.c
  DEPENDS "${capi_source}.pyx" "${capi_source}.pxd" "${CMAKE_CURRENT_BINARY_DIR}/capi.stamp" VERBATIM)
Python_add_library(capi MODULE WITH_SOABI "${CMAKE_CURRENT_BINARY_DIR}/capi.c")
target_include_directories(capi PRIVATE .)
install(TARGETS capi DESTINATION klrl)
