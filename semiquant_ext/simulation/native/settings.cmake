
# Parsing AMICI's headers is most of the work, so all of a model's files become one unit.
set_target_properties(${PROJECT_NAME} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# Lets the compiler evaluate a repeated pow or exp once. No result changes.
target_compile_options(${PROJECT_NAME} PRIVATE $<$<CXX_COMPILER_ID:GNU,Clang>:-fno-math-errno>)
# CVODES makes many tiny calls, which need not go through the dynamic linker's table.
target_link_options(_${PROJECT_NAME} PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:-Bsymbolic-functions>)
