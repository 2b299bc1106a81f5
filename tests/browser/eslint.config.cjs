// `no-undef` is off because tsc, which knows the browser's globals, already reports undefined names.
module.exports = [require("@eslint/js").configs.recommended, { rules: { "no-undef": "off" } }];
