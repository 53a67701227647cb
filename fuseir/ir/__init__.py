"""The SSA core: types, symbolic sizes, ops and regions, and the tools that build, copy and print them."""
