/* A plugin library whose creator the test supplies, since no header is at hand to write one with.
   REGISTER is the address of a function that registers it, and CREATOR its own. */

#if defined(AS_IT_LOADS)
__attribute__((constructor)) static void as_it_loads(void) { ((void (*)(void))REGISTER)(); }
#elif defined(WHEN_ASKED)
_Bool initLibNvInferPlugins(void *logger, const char *space) {
    ((void (*)(void))REGISTER)();
    return 1;
}
#elif defined(BY_A_LIST)
void setLoggerFinder(void *finder) {}

void *const *getCreators(int *count) {
    static void *const creators[] = {(void *)CREATOR};
    *count = 1;
    return creators;
}
#endif
