"""ROCm toolchains (SDKs): finding, locking and installing them, and running commands in them."""
