# Sets `isas` to the instruction sets that KLRL_ISAS asks for. Both `all` and `native` include the
# baseline, so the result runs on any CPU of its architecture.
include(CheckSymbolExists)

# Adds `isa` if the compiler, given -march=`march`, defines `macro`.
function(add_isa_if_defined isa march macro)
  set(CMAKE_REQUIRED_FLAGS -march=${march})
  string(MAKE_C_IDENTIFIER "KLRL_${march}_HAS_${isa}" found)
  check_symbol_exists(${macro} "" ${found})
  if(${found})
    set(isas ${isas} ${isa} PARENT_SCOPE)
  endif()
endfunction()

set(isas baseline)
if(KLRL_ISAS STREQUAL all)
  add_isa_if_defined(v3 x86-64-v3 __AVX2__)
  add_isa_if_defined(v4 x86-64-v4 __AVX512VL__)
elseif(KLRL_ISAS STREQUAL native)
  add_isa_if_defined(v3 native __AVX2__)
  add_isa_if_defined(v4 native __AVX512VL__)
elseif(KLRL_ISAS MATCHES "^((baseline|v3|v4)(;|$))+$")
  set(isas ${KLRL_ISAS})
else()
  message(FATAL_ERROR "KLRL_ISAS must be all, native or some of baseline;v3;v4, got '${KLRL_ISAS}'")
endif()
message(STATUS "Instruction sets: ${isas}")
