# Makes llama-cpp-python build only what specchat loads, and optimise only what runs often.
# It is included after that project's `project()` line, by CMAKE_PROJECT_llama_cpp_INCLUDE.

# A plain variable hides the cached one that the project forces on.
set(LLAMA_BUILD_COMMON OFF)
set(MTMD_VIDEO OFF)
if(DEFINED GGML_METAL AND NOT GGML_METAL)
    set(GGML_METAL OFF)
endif()
set(GGML_RPC ON CACHE BOOL "For `specchat worker` and --rpc")

# Moves the files of `sources` that match into one unit, where their headers are compiled once.
macro(specchat_join name pattern level)
    set(chosen ${sources})
    list(FILTER chosen INCLUDE REGEX "${pattern}")
    list(FILTER sources EXCLUDE REGEX "${pattern}")
    list(TRANSFORM chosen REPLACE "(.+)" "#include \"\\1\"\n")
    set(unit "${CMAKE_BINARY_DIR}/specchat-${name}.cpp")
    file(WRITE "${unit}" ${chosen})
    set_source_files_properties("${unit}" TARGET_DIRECTORY llama PROPERTIES COMPILE_OPTIONS ${level})
    list(APPEND units "${unit}")
endmacro()

function(specchat_shorten_build)
    if(MSVC)
        return()
    endif()
    get_target_property(sources llama SOURCES)
    # Of several copies of a template, the linker keeps the first, so the optimised units lead.
    specchat_join(memory "^llama-(kv-cache|kv-cache-iswa|memory.*|batch|hparams)[.]cpp" -O2)
    specchat_join(text "^(llama-vocab|llama-sampler|unicode)[.]cpp" -O2)
    specchat_join(graph "^llama-(context|graph|impl|mmap)[.]cpp" -O2)
    specchat_join(rare "^llama-(kv-cache-.*|moe-cache)[.]cpp" -O1)
    # These run once for each model or graph.
    specchat_join(loading "^(llama|llama-(arch|model.*|adapter|cparams|io))[.]cpp" -O0)
    specchat_join(tools "^(llama-(chat|grammar|quant)|unicode-data)[.]cpp" -O0)
    specchat_join(models1 "/models/[a-f][^/]*$" -O0)
    specchat_join(models2 "/models/[g-l][^/]*$" -O0)
    specchat_join(models3 "/models/[m-p][^/]*$" -O0)
    specchat_join(models4 "/models/[^/]*$" -O0)
    set_target_properties(llama PROPERTIES SOURCES "${units};${sources}" UNITY_BUILD OFF)

    # ggml's arithmetic keeps its flags. These files only keep books.
    get_target_property(ggml ggml-base SOURCE_DIR)
    set_source_files_properties(
        ${ggml}/ggml-backend-meta.cpp ${ggml}/ggml-opt.cpp ${ggml}/ggml-backend-reg.cpp
        TARGET_DIRECTORY ggml-base PROPERTIES COMPILE_OPTIONS -Og)
    set_source_files_properties(${ggml}/gguf.cpp TARGET_DIRECTORY ggml-base PROPERTIES COMPILE_OPTIONS -O1)
    if(TARGET mtmd)  # Its arithmetic is ggml's too, but for resizing a picture.
        get_target_property(mtmd mtmd SOURCE_DIR)
        target_compile_options(mtmd PRIVATE -O0)
        set_source_files_properties(
            ${mtmd}/mtmd-image.cpp TARGET_DIRECTORY mtmd PROPERTIES COMPILE_OPTIONS -O2)
    endif()
    if(TARGET ggml-rpc)
        target_compile_options(ggml-rpc PRIVATE -O1)
    endif()
endfunction()

cmake_language(DEFER CALL specchat_shorten_build)
