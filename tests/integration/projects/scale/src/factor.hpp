// Only the device side includes this file, so no depfile names it.
constexpr float kFactor = 3.25f;
