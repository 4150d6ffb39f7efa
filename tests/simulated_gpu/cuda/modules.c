/* Modules, libraries and the handles of what is in them. Any name can be looked up in any image. */

#include "modules.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "calls.h"
#include "cards.h"
#include "memory.h"

enum { SYMBOLS = 1 << 16, GLOBAL_BYTES = 8 };

/* A CUmodule, or a CUlibrary. A library has no context, and an inner module that holds its functions. */
struct module {
    char *text;
    const struct local_context *context;
    struct module *inner;
};

/* A handle points at one of these. The first vacant one is taken, so a stale handle soon has a new name. */
static struct symbol {
    struct module *module;
    char *name;
    struct block *variable;
} symbols[SYMBOLS], *symbols_end = symbols;

const char *name_of(const void *handle) {
    const struct symbol *symbol = handle;
    return symbol >= symbols && symbol < symbols_end ? symbol->name : NULL;
}

static int find_symbol(struct symbol **result, struct module *module, const char *name, size_t length) {
    if (!module) return INVALID_HANDLE;
    struct symbol *vacant = NULL;
    for (struct symbol *symbol = symbols; symbol < symbols_end; symbol++) {
        if (!symbol->module) vacant = vacant ?: symbol;
        if (symbol->module != module || strncmp(symbol->name, name, length) || symbol->name[length]) continue;
        *result = symbol;
        return SUCCESS;
    }
    if (!vacant && symbols_end == symbols + SYMBOLS) return OUT_OF_MEMORY;
    *result = vacant ?: symbols_end++;
    **result = (struct symbol){module, strndup(name, length), NULL};
    return SUCCESS;
}

static void forget_symbol(struct symbol *symbol) {
    if (symbol->variable) free_block(symbol->variable);
    free(symbol->name);
    *symbol = (struct symbol){0};
}

void unload_modules_of(const struct local_context *context) {
    for (struct symbol *symbol = symbols; symbol < symbols_end; symbol++)
        if (symbol->module && symbol->module->context == context) forget_symbol(symbol);
}

/* A binary image reads as a few bytes of text that declare nothing. */
static struct module *new_module(const char *image, const struct local_context *context) {
    struct module *module = malloc(sizeof *module);
    *module = (struct module){strdup(image), context, NULL};
    return module;
}

int simulated_load_module(struct module **module, const char *image) {
    TRY(check_context());
    if (!image) return INVALID_VALUE;
    *module = new_module(image, current);
    return SUCCESS;
}

int simulated_load_library(struct module **library, const char *image) {
    if (!timeline) return NOT_INITIALIZED;
    if (!image) return INVALID_VALUE;
    *library = new_module(image, NULL);
    (*library)->inner = new_module(image, NULL);
    return SUCCESS;
}

static int load_file(int (*load)(struct module **, const char *), struct module **module, const char *path) {
    FILE *file = fopen(path, "re");
    if (!file) return FILE_NOT_FOUND;
    char *image = NULL;
    int status = load(module, getdelim(&image, &(size_t){0}, '\0', file) < 0 ? NULL : image);
    free(image);
    fclose(file);
    return status;
}

int simulated_load_module_file(struct module **module, const char *path) {
    return load_file(simulated_load_module, module, path);
}

int simulated_load_library_file(struct module **library, const char *path) {
    return load_file(simulated_load_library, library, path);
}

int simulated_unload(struct module *module) {
    if (!module) return INVALID_HANDLE;
    for (struct symbol *symbol = symbols; symbol < symbols_end; symbol++)
        if (symbol->module == module) forget_symbol(symbol);
    if (module->inner) simulated_unload(module->inner);
    free(module->text);
    free(module);
    return SUCCESS;
}

int simulated_get_function(struct symbol **function, struct module *module, const char *name) {
    if (!timeline) return NOT_INITIALIZED;
    return name ? find_symbol(function, module, name, strlen(name)) : INVALID_VALUE;
}

int simulated_library_module(struct module **module, struct module *library) {
    TRY(check_context());
    return library && (*module = library->inner) ? SUCCESS : INVALID_HANDLE;
}

int simulated_kernel_function(struct symbol **function, struct symbol *kernel) {
    TRY(check_context());
    return name_of(kernel) ? simulated_get_function(function, kernel->module->inner, kernel->name) : INVALID_HANDLE;
}

int simulated_function_name(const char **name, const void *function) {
    return (*name = name_of(function)) ? SUCCESS : INVALID_HANDLE;
}

int simulated_function_attribute(int *value, int attribute, const void *function) {
    enum { MOST_THREADS = 0, REGISTERS = 4 };
    *value = attribute == MOST_THREADS ? 1024 : attribute == REGISTERS ? 32 : 0;
    return name_of(function) ? SUCCESS : INVALID_HANDLE;
}

int simulated_get_global(void **address, size_t *bytes, struct module *module, const char *name) {
    TRY(check_context());
    struct symbol *symbol;
    TRY(simulated_get_function(&symbol, module, name));
    struct block variable = {.kind = GLOBAL, .bytes = GLOBAL_BYTES, .card = current->card};
    if (!symbol->variable) variable.start = map_pages(GLOBAL_BYTES), symbol->variable = add_block(variable);
    if (address) *address = symbol->variable->start;
    if (bytes) *bytes = GLOBAL_BYTES;
    return SUCCESS;
}

/* Where the name of the next kernel in some PTX starts. */
static const char *next_entry(const char *text) {
    if (!(text = strstr(text, ".entry"))) return NULL;
    text += strlen(".entry");
    return text + strspn(text, " \t\n");
}

int simulated_count_functions(unsigned *count, struct module *module) {
    if (!module) return INVALID_HANDLE;
    *count = 0;
    for (const char *name = module->text; (name = next_entry(name));) ++*count;
    return SUCCESS;
}

int simulated_list_functions(struct symbol **functions, unsigned room, struct module *module) {
    if (!module) return INVALID_HANDLE;
    for (const char *name = module->text; room-- && (name = next_entry(name));)
        TRY(find_symbol(functions++, module, name, strcspn(name, "({ \t\n")));
    return SUCCESS;
}
