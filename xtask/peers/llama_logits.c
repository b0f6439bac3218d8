// Prints llama.cpp's logits as the `logits` example prints ours: llama_logits MODEL 5,17,42 7 9
// Its cache is f32 and it uses no flash attention, so that an F32 model is not rounded.

#include <llama.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CONTEXT = 256 };

int main(int argc, char **argv) {
    llama_backend_init();
    struct llama_model_params loading = llama_model_default_params();
    loading.n_gpu_layers = 0;
    struct llama_model *model = argc > 1 ? llama_model_load_from_file(argv[1], loading) : NULL;
    struct llama_context_params settings = llama_context_default_params();
    settings.n_ctx = CONTEXT;
    settings.n_threads = settings.n_threads_batch = 1;
    settings.type_k = settings.type_v = GGML_TYPE_F32;
    settings.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    struct llama_context *context = model ? llama_init_from_model(model, settings) : NULL;
    if (!context) return 1;

    int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
    for (int step = 2; step < argc; step++) {
        llama_token tokens[CONTEXT];
        int count = 0;
        for (char *id = strtok(argv[step], ","); id && count < CONTEXT; id = strtok(NULL, ","))
            tokens[count++] = atoi(id);
        if (llama_decode(context, llama_batch_get_one(tokens, count))) return 1;
        const float *logits = llama_get_logits_ith(context, -1);
        for (int id = 0; id < vocabulary; id++) printf("%c%.9g", id ? ',' : '[', logits[id]);
        puts("]");
    }
    return 0;
}
