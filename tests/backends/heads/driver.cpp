// Prints the guesses of llama.cpp's own speculative driver, for the tests to compare with ours.
//
// Usage: driver TARGET HEAD|mtp TYPE LENGTH < ROUNDS
// Each line of input is a round: the target's whole sequence, a "|", and the draft to score then.
// The output has a line of guesses for each.
#include <iostream>
#include <sstream>

#include "common.h"
#include "speculative.h"

static llama_tokens read_tokens(std::istream &words) {
    llama_tokens tokens;
    for (std::string word; words >> word && word != "|";) tokens.push_back(std::stoi(word));
    return tokens;
}

int main(int count, char **arguments) {
    if (count != 5) return 2;
    common_params params;
    params.model.path = arguments[1];
    params.speculative.types = {common_speculative_type_from_name(arguments[3])};
    if (std::string(arguments[2]) != "mtp") params.speculative.draft.mparams.path = arguments[2];
    params.speculative.draft.n_max = std::stoi(arguments[4]);
    params.speculative.draft.n_min = 0;
    params.speculative.draft.p_min = 0;
    params.speculative.draft.backend_sampling = false;
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = 1;
    params.cache_type_k = params.cache_type_v = GGML_TYPE_F32;
    params.speculative.draft.cache_type_k = params.speculative.draft.cache_type_v = GGML_TYPE_F32;
    params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    params.n_ctx = 512;
    params.swa_full = true;

    llama_backend_init();
    llama_model *model =
        llama_model_load_from_file(arguments[1], common_model_params_to_llama(params));
    llama_context *target = llama_init_from_model(model, common_context_params_to_llama(params));
    common_params for_head = common_base_params_to_speculative(params);
    const auto loaded = common_speculative_init_from_params(for_head, model, target);
    llama_context *head = params.speculative.draft.ctx_dft = loaded->context();
    params.speculative.draft.ctx_tgt = target;
    common_speculative *driver = common_speculative_init(params.speculative, 1);

    llama_tokens held;
    size_t anchor = 0;
    const auto score = [&](const llama_tokens &tokens, bool outputs) {
        common_batch batch(target);
        for (llama_token token : tokens) {
            batch.add(token, held.size(), 0, outputs || batch.size() + 1 == int(tokens.size()));
            held.push_back(token);
        }
        if (llama_process(target, LLAMA_PROCESS_TYPE_DECODE, batch.get())) exit(3);
        if (!common_speculative_process(driver, batch)) exit(4);
    };
    const auto cut = [&](llama_context *context) {
        if (!llama_memory_seq_rm(llama_get_memory(context), 0, held.size(), -1)) exit(5);
    };
    const auto guess_after = [&](llama_token last) {
        llama_tokens guesses;
        auto &wanted = common_speculative_get_draft_params(driver, 0);
        wanted.drafting = true, wanted.pos0 = anchor = held.size(), wanted.id_last = last;
        wanted.prompt = &held, wanted.result = &guesses;
        common_speculative_draft(driver);
        cut(head);
        return guesses;
    };
    for (std::string line; std::getline(std::cin, line);) {
        std::istringstream words(line);
        llama_tokens sequence = read_tokens(words), draft = read_tokens(words);
        const llama_token last = sequence.back();
        sequence.pop_back();
        if (!held.empty()) {
            const auto parting =
                std::mismatch(held.begin(), held.end(), sequence.begin(), sequence.end());
            held.erase(parting.first, held.end());
            common_speculative_accept(driver, 0, held.size() - anchor - 1);
            cut(target);
            cut(head);
        }
        if (held.size() < sequence.size()) {
            // The EAGLE-3 driver overwrites the state that would join a new prompt to the last
            // reply before it has used it. A draft from the prompt's first token makes the join.
            if (!held.empty()) guess_after(sequence[held.size()]);
            score({sequence.begin() + held.size(), sequence.end()}, false);
            common_speculative_begin(driver, 0, sequence);
        }
        const llama_tokens guesses = guess_after(last);
        for (llama_token guess : guesses) std::cout << guess << ' ';
        std::cout << std::endl;
        draft.insert(draft.begin(), last);
        score(draft, true);
    }
}
