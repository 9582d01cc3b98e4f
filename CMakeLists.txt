cmake_minimum_required(VERSION 3.21)
project(klrl LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(default_isas baseline v3 v4)
else()
  set(default_isas baseline)
endif()
set(KLRL_ISAS "${default_isas}" CACHE STRING "Instruction sets to build, a module each")
set(KLRL_SANITIZE "" CACHE STRING "A value for -fsanitize, such as address,undefined")
set(KLRL_VECTOR_BYTES "" CACHE STRING "Overrides the SIMD width, to test tiles of a wider CPU")
option(KLRL_PYTHON "Build the Python modules" ON)
option(KLRL_BENCHMARKS "Build the microbenchmarks in bench/cpp" OFF)
option(CMAKE_UNITY_BUILD "Parse Eigen once a module: faster from clean, slower to edit" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

find_package(Threads REQUIRED)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

execute_process(
  COMMAND "${Python_EXECUTABLE}" -c
          "import importlib.util as u; print(u.find_spec('eigency').submodule_search_locations[0])"
  OUTPUT_VARIABLE eigency_dir OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

if(KLRL_SANITIZE)
  add_compile_options(-fsanitize=${KLRL_SANITIZE} -fno-sanitize-recover=all -g1)
  add_link_options(-fsanitize=${KLRL_SANITIZE})
endif()

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS cpp/klrl/*.cpp)

foreach(isa IN LISTS KLRL_ISAS)
  add_library(klrl_${isa} STATIC ${core_sources})
  target_include_directories(klrl_${isa} PUBLIC cpp)
  target_include_directories(klrl_${isa} SYSTEM PUBLIC "${eigency_dir}/eigen")
  target_link_libraries(klrl_${isa} PUBLIC Threads::Threads)
  # Renaming the namespace keeps the sets' inline code from being merged.
  target_compile_definitions(klrl_${isa} PUBLIC klrl=klrl_${isa} KLRL_ISA=${isa}
    $<$<BOOL:${KLRL_VECTOR_BYTES}>:KLRL_VECTOR_BYTES=${KLRL_VECTOR_BYTES}>)
  # Eigen would otherwise block, and so round, by each machine's cache sizes.
  target_compile_definitions(klrl_${isa} PUBLIC EIGEN_NO_CPUID)
  # g++'s own AVX-512 header trips -Wmaybe-uninitialized.
  target_compile_options(klrl_${isa} PUBLIC -Wall -Wextra -fno-math-errno -ffp-contract=fast
    $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized -Wno-psabi>)
  if(NOT isa STREQUAL baseline)
    target_compile_options(klrl_${isa} PUBLIC -march=x86-64-${isa})
  endif()
  if(NOT CMAKE_UNITY_BUILD)
    target_precompile_headers(klrl_${isa} PRIVATE <Eigen/Core> <memory> <vector> <map> <variant>)
  endif()
endforeach()

if(KLRL_PYTHON)
  add_subdirectory(cpp/bindings)
endif()
if(KLRL_BENCHMARKS)
  add_subdirectory(bench/cpp)
endif()
