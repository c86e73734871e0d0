// A reporter for Vitest, which also keeps the run to the focus.
import { createRequire } from 'node:module'
import { realpathSync } from 'node:fs'

const { Report, focus } = createRequire(import.meta.url)('./report.cjs')

export default class {
  report = new Report()

  async onInit(vitest) {
    this.vitest = vitest
    for (const { config } of [vitest, ...vitest.projects]) {
      config.bail = 0
      if (focus.isNarrow) config.passWithNoTests = true
    }
    const run = vitest.runFiles.bind(vitest)
    vitest.runFiles = (files, ...rest) =>
      run(files.filter(file => focus.hasFile(file.moduleId ?? file[1])), ...rest)
    if (process.argv.includes('--reporter=default')) await this.restoreReporters(vitest)
  }

  // Naming this reporter displaced those in the settings, whose files a later step may read.
  async restoreReporters(vitest) {
    const own = [(vitest.vite ?? vitest.server).config.test?.reporters ?? []].flat()
    for (const [name, options] of own.map(entry => [entry].flat())) {
      if (name !== 'json' && name !== 'junit') continue
      const main = createRequire(realpathSync(process.argv[1]))
      const { ReportersMap } = await import(main.resolve('./dist/reporters.js'))
      const reporter = new ReportersMap[name](options ?? {})
      vitest.reporters.push(reporter)
      await reporter.onInit(vitest)
    }
  }

  add(file, task, titles) {
    const state = task.result?.state
    const errors = (state === 'fail' && task.result.errors) || []
    const outcome = { pass: 'passed', fail: 'failed' }[state] ?? 'skipped'
    const isUnloaded = !titles.length && !task.tasks.length
    if (!task.tasks || errors.length)
      this.report.add(file, titles, isUnloaded ? 'unloaded' : outcome, errors)
    for (const child of task.tasks ?? []) this.add(file, child, [...titles, child.name])
  }

  onFinished() {
    this.report.tests = []
    for (const file of this.vitest.state.getFiles()) this.add(file.filepath, file, [])
    this.report.end()
  }

  // The same, since Vitest 3.
  onTestRunEnd() {
    this.onFinished()
  }
}
