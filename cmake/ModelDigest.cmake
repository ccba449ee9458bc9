# Run as a script: writes OUTPUT, a source file with a digest of all the code that decides a result.
set(digests "")
foreach(source IN LISTS SOURCES)
  file(SHA1 ${source} digest)
  string(APPEND digests ${digest})
endforeach()
string(SHA1 digest "${digests}")
file(WRITE ${OUTPUT} "#include \"io/embedded.h\"\nstd::string_view gradwire::model_digest() { return \"${digest}\"; }\n")
