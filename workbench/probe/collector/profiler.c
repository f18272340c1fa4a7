/* Living with torch.profiler. CUPTI 13.0 takes one subscriber, and torch's profiler gives up if it is not that one.
 * So its calls to CUPTI come here: it shares our subscription, and has the activity records while it runs. */
#include "collector.h"

bool profiler_is_subscribed;
CUpti_TimestampCallbackFunc profiler_clock;

static CUpti_CallbackFunc profiler_callback;
static void *profiler_data;
static bool has_stopped;

/* It listens to the runtime alone, and we to the driver alone. */
void forward_to_profiler(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void *data) {
  if (profiler_is_subscribed && profiler_callback) profiler_callback(profiler_data, domain, id, data);
}

static CUptiResult share_subscription(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc callback, void *data) {
  if (!handle) return CUPTI_ERROR_INVALID_PARAMETER;
  if (!subscribe()) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  *handle = subscriber, profiler_callback = callback, profiler_data = data, profiler_is_subscribed = true;
  return CUPTI_SUCCESS;
}

static CUptiResult leave_subscription(CUpti_SubscriberHandle handle) {
  (void)handle;
  profiler_is_subscribed = false;
  return CUPTI_SUCCESS;
}

static CUptiResult enable_domain(uint32_t on, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain) {
  (void)handle;
  return domain == CUPTI_CB_DOMAIN_RUNTIME_API ? cuda.cuptiEnableDomain(on, subscriber, domain) : CUPTI_SUCCESS;
}

static CUptiResult keep_attached(void) { return CUPTI_SUCCESS; }

static CUptiResult remember_clock(CUpti_TimestampCallbackFunc clock) {
  lend_activity(true);
  return cuda.cuptiActivityRegisterTimestampCallback(profiler_clock = clock);
}

static CUptiResult begin_profile(CUpti_BuffersCallbackRequestFunc requested,
                                 CUpti_BuffersCallbackCompleteFunc completed) {
  lend_activity(true);
  has_stopped = false;
  if (profiler_clock) cuda.cuptiActivityRegisterTimestampCallback(profiler_clock);
  return cuda.cuptiActivityRegisterCallbacks(requested, completed);
}

static CUptiResult stop_profile(CUpti_ActivityKind kind) {
  has_stopped = true;
  return cuda.cuptiActivityDisable(kind);
}

static CUptiResult end_profile(uint32_t flags) {
  CUptiResult result = cuda.cuptiActivityFlushAll(flags);
  if (has_stopped) has_stopped = false, lend_activity(false);
  return result;
}

void *stand_in_for(const char *name) {
  static const struct {
    const char *name;
    void *function;
  } STAND_INS[] = {
      {"cuptiSubscribe", share_subscription},
      {"cuptiUnsubscribe", leave_subscription},
      {"cuptiEnableDomain", enable_domain},
      {"cuptiFinalize", keep_attached},
      {"cuptiActivityRegisterTimestampCallback", remember_clock},
      {"cuptiActivityRegisterCallbacks", begin_profile},
      {"cuptiActivityDisable", stop_profile},
      {"cuptiActivityFlushAll", end_profile},
  };
  for (size_t i = 0; i < COUNT(STAND_INS); i++)
    if (!strcmp(name, STAND_INS[i].name)) return STAND_INS[i].function;
  return NULL;
}
