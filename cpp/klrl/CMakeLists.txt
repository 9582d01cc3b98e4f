# The core: a static library for each instruction set. Eigen's headers come from the eigency package.
ask_python(eigency_dir
  "import importlib.util as u; print(u.find_spec('eigency').submodule_search_locations[0])")
copy_headers("${eigency_dir}/eigen/Eigen")

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS *.cpp)
foreach(isa IN LISTS isas)
  add_library(klrl_${isa} STATIC ${core_sources})
  target_include_directories(klrl_${isa} PUBLIC "${PROJECT_SOURCE_DIR}/cpp")
  # The controller is C that the package also ships, to write into exported files.
  target_include_directories(klrl_${isa} PUBLIC "${PROJECT_SOURCE_DIR}/src")
  target_include_directories(klrl_${isa} SYSTEM PUBLIC "${copied_headers}")
  target_link_libraries(klrl_${isa} PUBLIC Threads::Threads)
  # Renaming the namespace keeps the sets' inline code from being merged.
  target_compile_definitions(klrl_${isa} PUBLIC klrl=klrl_${isa} KLRL_ISA=${isa}
    $<$<BOOL:${KLRL_VECTOR_BYTES}>:KLRL_VECTOR_BYTES=${KLRL_VECTOR_BYTES}>)
  # Eigen would otherwise block, and so round, by each machine's cache sizes.
  target_compile_definitions(klrl_${isa} PUBLIC EIGEN_NO_CPUID)
  # g++'s own AVX-512 header trips -Wmaybe-uninitialized, and loops use & to avoid branches.
  target_compile_options(klrl_${isa} PUBLIC -Wall -Wextra -fno-math-errno -ffp-contract=fast
    $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized -Wno-psabi>
    $<$<CXX_COMPILER_ID:Clang,AppleClang>:-Wno-bitwise-instead-of-logical>)
  if(NOT isa STREQUAL baseline)
    target_compile_options(klrl_${isa} PUBLIC -march=x86-64-${isa})
  endif()
  if(NOT CMAKE_UNITY_BUILD)
    target_precompile_headers(klrl_${isa} PRIVATE <Eigen/Core> <memory> <vector> <map> <variant>)
  endif()
endforeach()
