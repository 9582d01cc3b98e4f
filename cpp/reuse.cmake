# Lets a build reuse the last one's objects, though pip gives each build a new environment.

# Sets `variable` to what Python's `code` prints.
function(ask_python variable code)
  execute_process(COMMAND "${Python_EXECUTABLE}" -c "${code}"
    OUTPUT_VARIABLE ${variable} OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  return(PROPAGATE ${variable})
endfunction()

# A file is compiled again when its command changes or a header is newer. So the dependencies'
# headers are copied to a fixed place, where a file is touched only when its contents change.
set(copied_headers "${PROJECT_BINARY_DIR}/include")
function(copy_headers folder)
  cmake_path(GET folder FILENAME name)
  execute_process(
    COMMAND "${CMAKE_COMMAND}" -E copy_directory_if_different "${folder}" "${copied_headers}/${name}"
    COMMAND_ERROR_IS_FATAL ANY)
endfunction()

# Dates miss a compiler that is upgraded in place, and sources that are unpacked over others. So
# every command holds a hash of both. A file-by-file build, which is for editing, trusts the dates.
set(fingerprint "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
if(CMAKE_UNITY_BUILD)
  file(GLOB_RECURSE sources cpp/*.cpp cpp/*.hpp cpp/*.h cpp/*.map src/*.h src/*.pyx src/*.pxd)
  foreach(source IN LISTS sources)
    file(SHA1 "${source}" hash)
    string(APPEND fingerprint " ${hash}")
  endforeach()
endif()
string(SHA1 fingerprint "${fingerprint}")
add_compile_definitions(KLRL_FINGERPRINT=${fingerprint})
