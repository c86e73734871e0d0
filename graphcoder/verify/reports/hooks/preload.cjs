// Loaded into every Node process of the command. In a runner's main process, it hooks the runner.
'use strict'
const Module = require('module')
const path = require('path')
const { Report, focus, folder, isInsideRunner } = require('./report.cjs')

// Pass a module through `change` whenever it is required by the name `wanted`.
function intercept(wanted, change) {
  const load = Module._load
  let changed
  Module._load = function (request) {
    const loaded = load.apply(this, arguments)
    return request === wanted ? (changed = changed || change(loaded)) : loaded
  }
}

function changeArguments(unwanted, added) {
  const end = process.argv.includes('--') ? process.argv.indexOf('--') : process.argv.length
  const kept = process.argv.slice(2, end).filter(argument => !unwanted.test(argument))
  process.argv.splice(2, end - 2, ...kept, ...added)
}

// Arguments would displace the reporters in the project's settings, so Jest's API is wrapped.
function hookJest(core) {
  const search = core.SearchSource.prototype
  const find = search.getTestPaths
  search.getTestPaths = async function () {
    const found = await find.apply(this, arguments)
    return { ...found, tests: found.tests.filter(test => focus.hasFile(test.path)) }
  }
  async function runCLI(usual, projects) {
    if (usual.listTests || usual.showConfig || usual.clearCache) return core.runCLI(usual, projects)
    const options = { ...usual, watch: false, watchAll: false, bail: 0 }
    if (focus.isNarrow) {
      Object.assign(options, { coverage: false, collectCoverage: false, passWithNoTests: true })
      options.testNamePattern = usual.testNamePattern || focus.pattern
    }
    const report = new Report()
    const run = await core.runCLI(options, projects)
    for (const { testFilePath: file, testResults, testExecError: error } of run.results.testResults) {
      if (error) report.add(file, [], testResults.length ? 'failed' : 'unloaded', [error.message])
      for (const { ancestorTitles, title, status, failureMessages } of testResults) {
        const outcome = ['passed', 'failed'].includes(status) ? status : 'skipped'
        report.add(file, [...ancestorTitles, title], outcome, failureMessages)
      }
    }
    report.end()
    return run
  }
  return { ...core, runCLI }
}

function hookVitest() {
  const has = pattern => process.argv.slice(2).some(argument => pattern.test(argument))
  if (has(/^(list|bench|init|-v|--version|-h|--help)$/)) return
  if (['watch', 'dev'].includes(process.argv[2])) process.argv[2] = 'run'
  const added = ['--run', `--reporter=${path.join(__dirname, 'vitest.mjs')}`]
  if (!has(/^--reporter/)) added.push('--reporter=default')
  if (focus.pattern && !has(/^(-t|--test-?name-?pattern)(=|$)/i)) added.push(`-t=${focus.pattern}`)
  changeArguments(/^(--run|-w|--watch(=.*)?)$/, added)
  if (focus.isNarrow) changeArguments(/^--coverage(\.enabled)?(=|$)/, ['--coverage.enabled=false'])
}

function hookTap() {
  // A few tests would miss the project's threshold of coverage.
  const uncovered = focus.isNarrow ? ['--no-check-coverage', '--no-coverage'] : []
  changeArguments(/^(-w|--watch)$/, ['--no-bail', ...uncovered])
  intercept('../lib/tap.js', tap => {
    const report = new Report()
    const spawn = tap.spawn
    let text
    tap.spawn = function (command, args, options, file) {
      // Any earlier, and listening would take the first line from the project's reporter.
      if (text === undefined) {
        text = ''
        tap.on('data', data => (text += data))
      }
      if (focus.hasFile(file)) return spawn.apply(this, arguments)
    }
    process.on('exit', () => text && report.end(text))
    return tap
  })
}

// Yarn puts a `node` of its own first on the PATH of a script.
function hookYarn(shim) {
  const processes = require('child_process')
  const spawn = processes.spawn
  processes.spawn = function (...args) {
    const { env } = args[args.length - 1] || {}
    if (env && env.PATH) env.PATH = `${shim}:${env.PATH}`
    return spawn.apply(this, args)
  }
}

function start() {
  const { env } = process
  const main = require('fs').realpathSync(process.argv[1])
  // Node's runner has found the files by its own rules, and this process is one of them.
  const isTestFile = env.NODE_TEST_CONTEXT && env.GRAPHCODER_NODE_RUNNER === String(process.ppid)
  if (isTestFile && !focus.hasFile(main) && !focus.hasFile(process.argv[1])) process.exit(0)
  if (isInsideRunner()) return
  // The shim has left PATH, but the scripts of a package manager need it.
  const shim = path.join(folder, 'bin', 'node')
  if (env.PATH && !env.PATH.includes(shim)) env.PATH = `${shim}:${env.PATH}`
  if (main.endsWith('/vitest/vitest.mjs')) hookVitest()
  else if (main.endsWith('/tap/bin/run.js')) hookTap()
  else if (/\/mocha\/bin\/_?mocha(\.js)?$/.test(main))
    changeArguments(/^(-w|--watch)$/, [`--require=${path.join(__dirname, 'mocha.cjs')}`])
  else if (/\/yarn[^/]*$/.test(main)) hookYarn(shim)
  else if (/jest|react-scripts/.test(main)) intercept('@jest/core', hookJest)
}

try {
  if (require('worker_threads').isMainThread) start()
} catch (error) {
  // There is no main file, as in `node -e`.
}
