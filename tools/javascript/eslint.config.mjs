import { readFileSync } from "node:fs";
import js from "@eslint/js";

// A script is checked by both tools once tsconfig.json lists it.
const listed = JSON.parse(readFileSync(new URL("tsconfig.json", import.meta.url))).files;
const files = listed.filter((path) => path.endsWith(".js")).map((path) => path.replace("../../", ""));

export default [
  { ignores: ["nni_airflow/web/static/**/*.js", ...files.map((path) => `!${path}`)] },
  {
    files,
    rules: { ...js.configs.recommended.rules, "no-undef": "off", eqeqeq: "error", "prefer-const": "error" }, // tsc knows the globals
  },
  { files: ["nni_airflow/web/static/{champion,dialog}.js"], languageOptions: { sourceType: "script" } }, // the others are modules
];
