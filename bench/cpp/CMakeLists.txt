find_package(benchmark REQUIRED)

# Every file here is built into one executable an instruction set.
file(GLOB benchmark_sources CONFIGURE_DEPENDS *.cpp)
foreach(isa IN LISTS isas)
  add_executable(bench_${isa} ${benchmark_sources})
  target_link_libraries(bench_${isa} PRIVATE klrl_${isa} benchmark::benchmark)
endforeach()
