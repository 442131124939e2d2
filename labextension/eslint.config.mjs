import js from '@eslint/js';
import typescript from 'typescript-eslint';

const layers = ['plugins', 'ui', 'model', 'client'];

export default typescript.config(
  { ignores: ['lib', 'node_modules'] },
  js.configs.recommended,
  ...typescript.configs.strict,
  { rules: { eqeqeq: 'error', curly: 'error' } },
  // Imports run one way: index, plugins, ui, model, client, protocol.
  ...layers.slice(1).map((layer, index) => ({
    files: [`src/${layer}/**`],
    rules: { 'no-restricted-imports': ['error', { patterns: layers.slice(0, index + 1).map(above => `../${above}/*`) }] }
  }))
);
