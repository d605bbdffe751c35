<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2">
  <model metaid="repressilator" id="repressilator">
    <listOfFunctionDefinitions>
      <functionDefinition id="promoter">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <lambda>
            <bvar>
              <ci> repressor </ci>
            </bvar>
            <bvar>
              <ci> threshold </ci>
            </bvar>
            <bvar>
              <ci> steepness </ci>
            </bvar>
            <bvar>
              <ci> free_rate </ci>
            </bvar>
            <bvar>
              <ci> bound_rate </ci>
            </bvar>
            <apply>
              <times/>
              <cn type="integer"> 60 </cn>
              <apply>
                <plus/>
                <ci> bound_rate </ci>
                <apply>
                  <divide/>
                  <apply>
                    <times/>
                    <apply>
                      <minus/>
                      <ci> free_rate </ci>
                      <ci> bound_rate </ci>
                    </apply>
                    <apply>
                      <power/>
                      <ci> threshold </ci>
                      <ci> steepness </ci>
                    </apply>
                  </apply>
                  <apply>
                    <plus/>
                    <apply>
                      <power/>
                      <ci> threshold </ci>
                      <ci> steepness </ci>
                    </apply>
                    <apply>
                      <power/>
                      <ci> repressor </ci>
                      <ci> steepness </ci>
                    </apply>
                  </apply>
                </apply>
              </apply>
            </apply>
          </lambda>
        </math>
      </functionDefinition>
    </listOfFunctionDefinitions>
    <listOfCompartments>
      <compartment id="cell" spatialDimensions="3" size="1" constant="true"/>
    </listOfCompartments>
    <listOfSpecies>
      <species id="m1" compartment="cell" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="p1" compartment="cell" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="m2" compartment="cell" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="p2" compartment="cell" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="m3" compartment="cell" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="p3" compartment="cell" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="m_gfp" compartment="cell" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
      <species id="gfp" compartment="cell" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"/>
    </listOfSpecies>
    <listOfParameters>
      <parameter id="m1_start" value="2.55665758135759" constant="true"/>
      <parameter id="p1_start" value="30.8087735629583" constant="true"/>
      <parameter id="m2_start" value="999.999945990865" constant="true"/>
      <parameter id="p2_start" value="0.000818268062901" constant="true"/>
      <parameter id="m3_start" value="19.3670294497273" constant="true"/>
      <parameter id="p3_start" value="994.381959318229" constant="true"/>
      <parameter id="m_gfp_start" value="131.43573778956" constant="true"/>
      <parameter id="gfp_start" value="3.38716998236184e-05" constant="true"/>
      <parameter id="k_half" value="1.00013184764193e-05" constant="true"/>
      <parameter id="hill" value="1.52254567553984" constant="true"/>
      <parameter id="k_free" value="0.612278991244992" constant="true"/>
      <parameter id="k_leak" value="1.00000000000882e-05" constant="true"/>
      <parameter id="burst" value="0.030159280362287" constant="true"/>
      <parameter id="half_life_m" value="12.6248245707722" constant="true"/>
      <parameter id="half_life_p" value="5.35926527470062" constant="true"/>
      <parameter id="burst_gfp" value="0.001952121970966" constant="true"/>
      <parameter id="half_life_m_gfp" value="0.000404064377463" constant="true"/>
      <parameter id="half_life_gfp" value="71.9312640934976" constant="true"/>
    </listOfParameters>
    <listOfInitialAssignments>
      <initialAssignment symbol="m1">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <ci> m1_start </ci>
        </math>
      </initialAssignment>
      <initialAssignment symbol="p1">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <ci> p1_start </ci>
        </math>
      </initialAssignment>
      <initialAssignment symbol="m2">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <ci> m2_start </ci>
        </math>
      </initialAssignment>
      <initialAssignment symbol="p2">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <ci> p2_start </ci>
        </math>
      </initialAssignment>
      <initialAssignment symbol="m3">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <ci> m3_start </ci>
        </math>
      </initialAssignment>
      <initialAssignment symbol="p3">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <ci> p3_start </ci>
        </math>
      </initialAssignment>
      <initialAssignment symbol="m_gfp">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <ci> m_gfp_start </ci>
        </math>
      </initialAssignment>
      <initialAssignment symbol="gfp">
        <math xmlns="http://www.w3.org/1998/Math/MathML">
          <ci> gfp_start </ci>
        </math>
      </initialAssignment>
    </listOfInitialAssignments>
    <listOfReactions>
      <reaction id="transcribe_1" reversible="false">
        <listOfProducts>
          <speciesReference species="m1" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <listOfModifiers>
          <modifierSpeciesReference species="p3"/>
        </listOfModifiers>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times/>
              <ci> cell </ci>
              <apply>
                <ci> promoter </ci>
                <ci> p3 </ci>
                <ci> k_half </ci>
                <ci> hill </ci>
                <ci> k_free </ci>
                <ci> k_leak </ci>
              </apply>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="translate_1" reversible="false">
        <listOfProducts>
          <speciesReference species="p1" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <listOfModifiers>
          <modifierSpeciesReference species="m1"/>
        </listOfModifiers>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <divide/>
              <apply>
                <times/>
                <ci> cell </ci>
                <ci> burst </ci>
                <ci> m1 </ci>
              </apply>
              <ci> half_life_m </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="decay_m1" reversible="false">
        <listOfReactants>
          <speciesReference species="m1" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <divide/>
              <apply>
                <times/>
                <ci> cell </ci>
                <apply>
                  <ln/>
                  <cn type="integer"> 2 </cn>
                </apply>
                <ci> m1 </ci>
              </apply>
              <ci> half_life_m </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="decay_p1" reversible="false">
        <listOfReactants>
          <speciesReference species="p1" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <divide/>
              <apply>
                <times/>
                <ci> cell </ci>
                <apply>
                  <ln/>
                  <cn type="integer"> 2 </cn>
                </apply>
                <ci> p1 </ci>
              </apply>
              <ci> half_life_p </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="transcribe_2" reversible="false">
        <listOfProducts>
          <speciesReference species="m2" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <listOfModifiers>
          <modifierSpeciesReference species="p1"/>
        </listOfModifiers>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times/>
              <ci> cell </ci>
              <apply>
                <ci> promoter </ci>
                <ci> p1 </ci>
                <ci> k_half </ci>
                <ci> hill </ci>
                <ci> k_free </ci>
                <ci> k_leak </ci>
              </apply>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="translate_2" reversible="false">
        <listOfProducts>
          <speciesReference species="p2" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <listOfModifiers>
          <modifierSpeciesReference species="m2"/>
        </listOfModifiers>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <divide/>
              <apply>
                <times/>
                <ci> cell </ci>
                <ci> burst </ci>
                <ci> m2 </ci>
              </apply>
              <ci> half_life_m </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="decay_m2" reversible="false">
        <listOfReactants>
          <speciesReference species="m2" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <divide/>
              <apply>
                <times/>
                <ci> cell </ci>
                <apply>
                  <ln/>
                  <cn type="integer"> 2 </cn>
                </apply>
                <ci> m2 </ci>
              </apply>
              <ci> half_life_m </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="decay_p2" reversible="false">
        <listOfReactants>
          <speciesReference species="p2" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <divide/>
              <apply>
                <times/>
                <ci> cell </ci>
                <apply>
                  <ln/>
                  <cn type="integer"> 2 </cn>
                </apply>
                <ci> p2 </ci>
              </apply>
              <ci> half_life_p </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="transcribe_3" reversible="false">
        <listOfProducts>
          <speciesReference species="m3" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <listOfModifiers>
          <modifierSpeciesReference species="p2"/>
        </listOfModifiers>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times/>
              <ci> cell </ci>
              <apply>
                <ci> promoter </ci>
                <ci> p2 </ci>
                <ci> k_half </ci>
                <ci> hill </ci>
                <ci> k_free </ci>
                <ci> k_leak </ci>
              </apply>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="translate_3" reversible="false">
        <listOfProducts>
          <speciesReference species="p3" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <listOfModifiers>
          <modifierSpeciesReference species="m3"/>
        </listOfModifiers>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <divide/>
              <apply>
                <times/>
                <ci> cell </ci>
                <ci> burst </ci>
                <ci> m3 </ci>
              </apply>
              <ci> half_life_m </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="decay_m3" reversible="false">
        <listOfReactants>
          <speciesReference species="m3" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <divide/>
              <apply>
                <times/>
                <ci> cell </ci>
                <apply>
                  <ln/>
                  <cn type="integer"> 2 </cn>
                </apply>
                <ci> m3 </ci>
              </apply>
              <ci> half_life_m </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="decay_p3" reversible="false">
        <listOfReactants>
          <speciesReference species="p3" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <divide/>
              <apply>
                <times/>
                <ci> cell </ci>
                <apply>
                  <ln/>
                  <cn type="integer"> 2 </cn>
                </apply>
                <ci> p3 </ci>
              </apply>
              <ci> half_life_p </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="express_gfp" reversible="false">
        <listOfProducts>
          <speciesReference species="gfp" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <listOfModifiers>
          <modifierSpeciesReference species="p1"/>
        </listOfModifiers>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <times/>
              <ci> cell </ci>
              <apply>
                <ci> promoter </ci>
                <ci> p1 </ci>
                <ci> k_half </ci>
                <ci> hill </ci>
                <ci> k_free </ci>
                <ci> k_leak </ci>
              </apply>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="translate_gfp" reversible="false">
        <listOfProducts>
          <speciesReference species="gfp" stoichiometry="1" constant="true"/>
        </listOfProducts>
        <listOfModifiers>
          <modifierSpeciesReference species="m_gfp"/>
        </listOfModifiers>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <divide/>
              <apply>
                <times/>
                <ci> cell </ci>
                <ci> burst_gfp </ci>
                <ci> m_gfp </ci>
              </apply>
              <ci> half_life_m_gfp </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="decay_m_gfp" reversible="false">
        <listOfReactants>
          <speciesReference species="m_gfp" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <divide/>
              <apply>
                <times/>
                <ci> cell </ci>
                <apply>
                  <ln/>
                  <cn type="integer"> 2 </cn>
                </apply>
                <ci> m_gfp </ci>
              </apply>
              <ci> half_life_m_gfp </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
      <reaction id="decay_gfp" reversible="false">
        <listOfReactants>
          <speciesReference species="gfp" stoichiometry="1" constant="true"/>
        </listOfReactants>
        <kineticLaw>
          <math xmlns="http://www.w3.org/1998/Math/MathML">
            <apply>
              <divide/>
              <apply>
                <times/>
                <ci> cell </ci>
                <apply>
                  <ln/>
                  <cn type="integer"> 2 </cn>
                </apply>
                <ci> gfp </ci>
              </apply>
              <ci> half_life_gfp </ci>
            </apply>
          </math>
        </kineticLaw>
      </reaction>
    </listOfReactions>
  </model>
</sbml>
